"""Following one document: its position, the guards on it, and its endings."""
