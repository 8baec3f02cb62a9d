"""What a rule tells the detector."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A suspect stretch that reaches to the end of the text."""

    rule: str
    start: int
    lap: int
    """Zero where the rule knows of none."""
    evidence: float
    """In the unit of the rule's threshold."""
    usual: int = 0
    """The evidence that this kind of text needs under the defaults, if more than the threshold."""

    def score(self, default: float, patience: float = 1) -> float:
        """The highest threshold that this finding meets.

        A threshold under the default lowers `usual` in proportion; one above it is a plain floor.
        """
        evidence = self.evidence / patience
        return evidence if evidence >= self.usual else evidence * default / max(default, self.usual)
