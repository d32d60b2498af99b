"""What all pictures share."""

from typing import Any

# Users' labels are text, even with dollar signs in them.
PLAIN_TEXT: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False}
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
