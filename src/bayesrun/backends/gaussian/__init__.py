"""Linear Gaussian networks and state-space models, alone, switched by discrete variables, or with unknown parameters.

Laws are read as `equations`, laid out as a `system`, and run through `passes/` to give a `solution`. `posterior`
answers from one solution for each of the discrete `cases`. `collapse` leaves parameters a `likelihood`, and then
`averaged` answers from one solution for each point of their quadrature.
"""
