# The page or section that treats each numbered part of the paper, each option of the layer, and
# each word that readers search for, as a page in book/ would link to it. Links and search are sent
# here, and the build checks every address.

algorithm.ipynb: [batch norm, batch normalization, noise]
power-transform.ipynb: [Yeo–Johnson, transform]
reference/performance.ipynb: [speed, benchmark]
reference/releases.md: [changelog]
your-model.ipynb#libraries-and-tools: [Hugging Face]

information-game.ipynb#the-theorem: [Theorem 2.1, Eq 2]
uncorrelated-and-independent.ipynb#the-lemma: [Lemma B.1, Eq 8]
power-transform.ipynb#building-it-in-three-steps: [Eq 3]

likelihood.ipynb: [Appendix C]
likelihood.ipynb#step-1-the-distribution-function: [Eq 9]
likelihood.ipynb#step-2-the-density: [Eq 10]
likelihood.ipynb#step-3-the-negative-log-likelihood: [Eq 11]
likelihood.ipynb#step-4-remove-two-of-the-unknowns: [Eq 4, Eq 12, Eq 13]

newton-step.ipynb: [Appendix D]
newton-step.ipynb#jump-to-the-bottom-of-a-parabola: [Eq 5, Eq 6, Eq 14]
newton-step.ipynb#from-the-score-to-the-variance: [Eq 15]
newton-step.ipynb#from-the-variance-to-the-values: [Eq 16, Eq 17, Eq 19, Eq 20]
newton-step.ipynb#from-the-values-to-the-exponent: [Eq 18, Eq 21]
newton-step.ipynb#how-good-is-one-step: [newton_steps]

algorithm.ipynb#the-five-steps: [Algorithm 1]
algorithm.ipynb#why-the-noise-is-additive: [§5.6]
algorithm.ipynb#limit-the-stretch: [stretch_limit]

your-model.ipynb#choose-the-noise-factor: [noise_factor]
your-model.ipynb#bring-it-in-gradually: [alpha, frozen]

retested.ipynb#does-each-part-help-figure-9: [Figure 9]
retested.ipynb#which-noise-figure-7: [Figure 7]
retested.ipynb#how-much-of-a-step-figure-8: [Figure 8]
retested.ipynb#does-it-carry-over-figures-14-tables-1-and-3:
  [Figure 1, Figure 2, Figure 3, Figure 4, Table 1, Table 3]
retested.ipynb#with-more-data-or-less-training-table-2: [Table 2]
retested.ipynb#are-the-activations-more-gaussian-figures-5-6-and-11: [Figure 5, Figure 6, Figure 11]
retested.ipynb#is-the-parabola-close-to-the-likelihood-figure-13: [Figure 13]
retested.ipynb#are-channels-more-independent-figure-12: [Figure 12]
retested.ipynb#does-noise-travel-less-far-table-4: [Table 4]

should-i-use-it.ipynb#what-it-costs: [Figure 10, cost]

reference/performance.ipynb#when-the-kernels-are-used: [backend]
