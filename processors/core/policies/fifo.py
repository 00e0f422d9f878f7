"""`fifo` and `elastic-fifo`."""

from paceline.processors.core.policies.model import Deal, Terms


def fifo(deal: Deal, terms: Terms) -> None:
    """In order of submission, what each job asks for or nothing."""
    deal.give_asked(deal.jobs)


def elastic_fifo(deal: Deal, terms: Terms) -> None:
    """Start jobs at their minimum in order of submission, then deal what is spare in turn."""
    deal.round_robin(deal.give_minimums(deal.jobs))
