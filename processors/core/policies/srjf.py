"""`srjf` and `elastic-srjf`: shortest remaining job first."""

from paceline.processors.core.policies.model import Deal, Terms, shortest_first


def srjf(deal: Deal, terms: Terms) -> None:
    """By ascending remaining work, what each job asks for or nothing."""
    deal.give_asked(shortest_first(deal.jobs))


def elastic_srjf(deal: Deal, terms: Terms) -> None:
    """Start jobs at their minimum by ascending remaining work, then deal what is spare in turn."""
    deal.round_robin(deal.give_minimums(shortest_first(deal.jobs)))
