"""Keeping to a memory limit, by computing runs of layers a strip of rows at a time.

`rows` says what a strip needs of its operands, and `loops` builds the loop over strips. `budget`
picks the runs from the estimates in `usage`, and `limit` tightens those until the real plan fits.
"""
