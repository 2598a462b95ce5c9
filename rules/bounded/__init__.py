"""Detectors and masks without a size that data decides, for runtimes and chips that plan their memory ahead.

From a NonZero, a Compress or a NonMaxSuppression on, each tensor has its largest possible size, and a count says how
much of it is true. It is cut to that only where it leaves the stretch.

stretch    the rule, which goes through the nodes of one stretch
padded     such a tensor, and sizes that hang on a count
selecting  the operators that start a stretch, and those that index
arranging  the operators that only move or measure
"""
