"""How each API writes a reply, in the shapes of vLLM 0.36."""
