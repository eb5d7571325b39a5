# Test MRR as printed in the two papers, by dataset and by the closest variant in this package.
# TARGI: Ding, Huang, Yu, Jin and He, AAAI 2025, Tables 1 to 3. ARNS: AAAI 2026, Tables 1 to 3.
# The ARNS paper's "only random" row equals its InGram row, so its encoder is assumed to be InGram.
# The baselines' figures are as quoted in later papers' tables and in results listings.
# ULTRA's figures are for a model pre-trained on three other graphs, whereas this package's variant trains from scratch.
NL-100:
  ultra softmax: { "ULTRA, zero-shot": 0.471 }
  targi uniform margin: { TARGI: 0.314 }
  targi uniform margin only_random: { TARGI: 0.314, ARNS: 0.251 }
  ingram uniform margin: { TARGI: 0.295, ARNS: 0.251 }
  ingram arns margin: { ARNS: 0.293 }
  targi arns margin mean_aggregation: { TARGI: 0.279 }
  targi arns margin sum_aggregation: { TARGI: 0.211 }
  targi arns margin plain_gat: { TARGI: 0.135 }
  targi arns margin only_th: { TARGI: 0.223 }
  targi arns margin only_hh: { TARGI: 0.263 }
  targi arns margin only_ht: { TARGI: 0.259 }
  targi arns margin only_tt: { TARGI: 0.258 }
  targi arns margin only_loop: { TARGI: 0.253 }
  targi arns margin only_para: { TARGI: 0.165 }
  targi arns margin only_normal: { TARGI: 0.233 }
  targi arns margin without_lwd: { ARNS: 0.262 }
  targi arns margin without_relation_graph: { ARNS: 0.259 }
NL-50:
  ultra softmax: { "ULTRA, zero-shot": 0.407 }
  targi uniform margin: { TARGI: 0.314 }
  ingram uniform margin: { TARGI: 0.273, ARNS: 0.259 }
  ingram arns margin: { ARNS: 0.266 }
NL-0:
  ultra softmax: { "ULTRA, zero-shot": 0.342 }
  targi uniform margin: { TARGI: 0.241 }
  ingram uniform margin: { TARGI: 0.238 }
NELL-995-v1:
  targi uniform margin: { TARGI: 0.692 }
  ingram uniform margin: { TARGI: 0.688, ARNS: 0.402 }
  ingram arns margin: { ARNS: 0.637 }
grail/WN18RR_v1:
  nbfnet softmax: { "NBFNet, on validation and test together": 0.741 }
codex-s:
  ultra softmax: { "ULTRA, fine-tuned": 0.490 }
  complex degree sampled_softmax: { Chen et al.: 0.473 }
FB15k-237:
  nbfnet softmax: { NBFNet: 0.415 }
FB-100: &fb100
  targi uniform margin: { TARGI: 0.253 }
  ingram uniform margin: { TARGI: 0.228, ARNS: 0.131 }
  ingram arns margin: { ARNS: 0.251 }
FB-50: &fb50
  targi uniform margin: { TARGI: 0.159 }
  ingram uniform margin: { TARGI: 0.111, ARNS: 0.089 }
  ingram arns margin: { ARNS: 0.123 }
FB-100-partial: *fb100 # the same inference graphs, with part of the training graphs
FB-50-partial: *fb50
