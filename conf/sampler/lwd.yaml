_target_: targi.sampling.lwd.LwdSampler
