"""Finds loops in a language model's output: text in, verdict out. `docs/detector.md` is the manual.

The package does no I/O and knows nothing of HTTP, JSON or time.
"""

from gate.detector._detector import Detector, Verdict, scan
from gate.detector._settings import RULES, Channel, Rule, Thresholds

__all__ = ["RULES", "Channel", "Detector", "Rule", "Thresholds", "Verdict", "scan"]
