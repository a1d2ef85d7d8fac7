"""MNIST, CLE4EVR and BDD-OIA, for the experiments and the command line."""
