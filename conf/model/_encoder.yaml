# Settings shared by the TARGI and InGram encoders.
dim: 32 # of the random input features and of the final embeddings
entity_width: 128
entity_layers: 2
relation_width: 64
relation_layers: 2
heads: 8
update: residual # residual: activation after the residual sum, as in InGram. paper: TARGI's equation 9 as published
features: fixed # fixed: the same scale on every graph. glorot: smaller on larger graphs, as in the papers
draws: 32 # seeded feature draws whose scores are averaged outside training
