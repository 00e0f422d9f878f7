"""`python -m paceline`."""

from paceline.cli import main

main(prog_name="paceline")
