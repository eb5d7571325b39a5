# Each benchmark's name for `dataset=`, and its directory in sources.tsv.
- credit: "Lee, Chung and Whang, InGram (ICML 2023). Licence: CC BY-NC-SA 4.0, non-commercial use only"
  directories:
    fb25: FB-25
    fb50: FB-50
    fb75: FB-75
    fb100: FB-100
    nell995_v1: NELL-995-v1
    nl0: NL-0
    nl25: NL-25
    nl50: NL-50
    nl75: NL-75
    nl100: NL-100
    wk25: WK-25
    wk50: WK-50
    wk75: WK-75
    wk100: WK-100
- credit: "Teru, Denis and Hamilton, GraIL (ICML 2020). Licence: none stated"
  directories:
    fb237_v1: grail/fb237_v1
    fb237_v2: grail/fb237_v2
    fb237_v3: grail/fb237_v3
    fb237_v4: grail/fb237_v4
    nell_v1: grail/nell_v1
    nell_v2: grail/nell_v2
    nell_v3: grail/nell_v3
    nell_v4: grail/nell_v4
    wn18rr_v1: grail/WN18RR_v1
    wn18rr_v2: grail/WN18RR_v2
    wn18rr_v3: grail/WN18RR_v3
    wn18rr_v4: grail/WN18RR_v4
- credit: "Galkin, Berrendorf and Hoyt, ILPC 2022. Licence: CC0"
  directories:
    ilpc_large: ilpc/large
    ilpc_small: ilpc/small
- credit: "Safavi and Koutra, CoDEx (EMNLP 2020). Licence: MIT"
  directories:
    codex_m: codex-m
    codex_s: codex-s
- credit: "Toutanova and Chen (2015), from Freebase. Licence: CC BY"
  directories:
    fb15k237: FB15k-237
- credit: "Dettmers et al. (2018), from WordNet. Licence: WordNet's"
  directories:
    wn18rr: WN18RR
- credit: "Lv et al., DacKGR (EMNLP 2020), in a third party's copy. Licence: MIT"
  directories:
    nell23k: NELL23k
- credit: "Denham, as split by Das et al. (2018). Licence: none stated"
  directories:
    kinship: kinship
- credit: "McCray, as split by Das et al. (2018). Licence: MIT, for the repository"
  directories:
    umls: umls
- credit: "Gao et al., ISDEA, and Zhou et al., MTDEA (2023). Licence: MIT; Wikidata's facts are CC0"
  directories:
    mt3_art: MT3-art
    mt4_sci: MT4-sci
    metafam: Metafam
- credit: "Hamaguchi et al. (2017), as in INDIGO. Licence: MIT, for the repository"
  directories:
    hm1k: HM-1k
- credit: "Himmelstein et al. (2017), sampled by Shomer et al. (2024). Licence: CC0, with some parts non-commercial"
  directories:
    hetionet_sample: hetionet-sample
