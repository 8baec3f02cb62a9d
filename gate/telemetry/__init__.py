"""One record for each generation, turned into a trace, metrics and a log line.

A record holds numbers and names only: no prompt, output or credential can reach any of the three.
"""
