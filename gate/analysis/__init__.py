"""The offline work behind `scan`, `calibrate` and `report`. The proxy imports none of it."""
