"""The tier that takes HTTP: it validates, compiles, dispatches and checks."""
