"""What a claim is, what it is checked on, and the claims that dualcat ships."""
