"""A model's vocabulary, packed token masks, and the classes of token that masking singles out."""
