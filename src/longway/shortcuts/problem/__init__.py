"""What is audited: the support, the encoders and the annotations; their names; the deadline."""
