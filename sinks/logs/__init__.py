"""Reads the output of runs, from an agent's folder or from the agent over HTTP."""
