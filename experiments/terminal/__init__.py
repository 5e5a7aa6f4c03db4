"""What the commands print. It is plain text, so that nothing in a label is read as markup."""
