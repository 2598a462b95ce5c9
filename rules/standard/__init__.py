"""Rules for standard operators that an opset lacks or a target refuses.

Each file holds one family. An operator's rules stand together, the cheapest first: those marked `plainer` emit the
same operator without one of its features, and the last spells it out in a few basic operators. A rule declines with
a bare `Unsupported` where the node does not have the feature that it removes.
"""
