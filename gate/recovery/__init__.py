"""What to do about a loop. Bytes and events go in and commands come out; the proxy does the I/O.

- A **generation** is one client request, from its arrival to its record.
- An **attempt** is one request to the engine on its behalf.
- A **reader** follows the reply to one attempt: `Relay` passes it on untouched, `Gather` assembles a
  whole reply from a stream, and `Guard` passes a stream on while it holds back what repeats.
- A **watch** runs the detectors over the channels of one attempt.
"""
