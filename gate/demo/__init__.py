"""A scripted stand-in for vLLM, for the demo and the tests. It shares no logic with the proxy."""
