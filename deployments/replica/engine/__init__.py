"""The replica's side of vLLM: starting the engine, loading grammars, and sending it requests."""
