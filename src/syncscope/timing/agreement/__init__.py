"""Whether two versions compute the same. All of it but the reading of files is pure: records in, a verdict out."""

from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.saved import read_saved
from syncscope.timing.agreement.variation import Variation, variation_for
from syncscope.timing.agreement.verdict import Runs, judge

__all__ = ["Record", "Runs", "Variation", "judge", "read_saved", "variation_for"]
