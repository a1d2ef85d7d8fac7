% Pearl's alarm network, with no network to train: every concept has a prior.

0.05 :: burglary.
0.01 :: earthquake(strong); 0.09 :: earthquake(mild).

0.9 :: alarm :- burglary.
0.7 :: alarm :- earthquake(strong).
0.2 :: alarm :- earthquake(mild).

neighbour(john).
neighbour(mary).

0.3 :: away(Who) :- neighbour(Who).
0.8 :: calls(Who) :- alarm, neighbour(Who), \+ away(Who).
0.02 :: calls(Who) :- \+ alarm, neighbour(Who).

query(burglary).
query(calls(john)).
query(calls(mary)).
