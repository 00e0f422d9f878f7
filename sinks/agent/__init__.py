"""The node agent: it carries out its node's commands, and reports what came of them."""
