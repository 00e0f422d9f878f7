"""What every layer uses: array types, resource vectors, timers, the change log, the undo log and the kernel decorators.

It owns no scheduling state.
"""
