# edgeR and limma on the runs that compare_power.py wrote into a folder, at their defaults. As in
# diffcyt, there is no TMM, pairs are fixed effects, and medians weigh as their numbers of cells.
suppressPackageStartupMessages({ library(edgeR); library(limma) })

for (folder in list.dirs(commandArgs(TRUE)[1], recursive = FALSE)) {
  read <- function(name) t(as.matrix(read.table(file.path(folder, name))))
  sheet <- read.csv(file.path(folder, "sheet.csv"))
  is_paired <- anyDuplicated(sheet$subject) > 0
  design <- model.matrix(if (is_paired) ~ group + factor(subject) else ~ group, sheet)

  if (file.exists(file.path(folder, "medians"))) {
    fit <- suppressWarnings(lmFit(read("medians"), design, weights = read("weights")))
    is_fitted <- is.finite(fit$Amean)
    p <- data.frame(limma = rep(NA, nrow(fit)))
    p$limma[is_fitted] <- eBayes(fit[is_fitted, ], trend = TRUE)$p.value[, 2]
  } else {
    counts <- DGEList(read("counts"), lib.size = sheet$total)
    counts <- estimateDisp(counts, design)
    p <- data.frame(
      edgeR = glmQLFTest(glmQLFit(counts, design), coef = 2)$table$PValue,
      limma = eBayes(lmFit(voom(counts, design), design))$p.value[, 2]
    )
  }
  write.csv(p, file.path(folder, "p.csv"), row.names = FALSE)
}
