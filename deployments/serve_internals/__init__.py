"""Every use of a private API of Ray or Ray Serve."""
