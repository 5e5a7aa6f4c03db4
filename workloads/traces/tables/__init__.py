"""The containers that traces come in. Each yields raw cells, and knows where a cell came from."""
