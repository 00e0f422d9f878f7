"""Pure functions of one job: what it asks for, its deadlines, its disruption budget and the states it may go through.

It owns no state.
"""
