"""The checks that find an export suspect. Each returns a message for what fails, keyed by the check's name.

They run every night, so chance must not trip them: a change has to be both large and beyond chance.
"""

FEWEST_TELLING_ROWS = 10
STANDARD_ERRORS = 3

Failed = dict[str, str]
