"""The vocabulary, packed masks, and classes of token."""
