"""Offline factorization of a sparse log, after Factorbird (Schelter, Satuluri and Zadeh, 2014).

`logs` reads edges, `spool` keeps them on disk and `blocks` sorts them into a grid. `training` then drives
one `learner`, or a `cluster` of them, and `model` stores the result. `run` ties these together.
"""
