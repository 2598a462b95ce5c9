"""Asks the target's runtime about the result, and finds a plan with which it is right there. Read in this order:

driver     the loop that keeps the better candidate, and the order of the steps
candidate  a plan with its file and its verdict; what a step proposes
steps/     plain functions from the best candidate to other plans
oracle     owns the runtime's process, the budget and the memo; `answers` are what it can say
comparing  holds what a runtime gave to what it should have
tally      adds up the runs of the whole model in one process
probes     cuts a few nodes out of the result, with the values that reach them
locating   finds the smallest part that fails
outcome    what the search returns
start      starts the runtime, or falls back on its table

A *fault* is something that the runtime does wrong. A *repair* is a change of plan that avoids one.
"""
