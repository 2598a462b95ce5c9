"""The sweep that turns a graph into a legal one, and all that it needs to know."""
