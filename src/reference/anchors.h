/* The operations that have loops of their own. Each fills a row-major result that is not empty. */
#ifndef TENTER_REFERENCE_ANCHORS_H
#define TENTER_REFERENCE_ANCHORS_H

#include "reference/array.h"

void evaluate_reduce(const evaluation *step);
void evaluate_scan(const evaluation *step);
void evaluate_custom(const evaluation *step);
void evaluate_sort(const evaluation *step);
void evaluate_contract(const evaluation *step);
void evaluate_pack_codes(const evaluation *step);
void evaluate_contract_codes(const evaluation *step);
void evaluate_convolve(const evaluation *step);
void evaluate_attention(const evaluation *step); /* or one of its parts */

#endif
