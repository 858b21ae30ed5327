"""The notations in which models write calls, each as a way to spell the same JSON."""
