"""Keeping to a memory limit, by computing runs of layers a band of rows at a time.

`rows` says what a band needs of its operands, and `loops` builds the loop over bands. `budget`
picks the runs from the estimates in `usage`, and `limit` tightens those until the real plan fits.
"""
