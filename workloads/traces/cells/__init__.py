"""From raw cells to values: numbers, times and hash ids, however they are spelled."""
