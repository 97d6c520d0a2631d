"""What the models of binary data share."""
