/* What a classifier learns from, and how it is tested. */
#include "training.h"

/* For each picture, the places along an axis to read: shifted by up to an eighth, reflected at the
 * edges, and perhaps reversed. [batch, side] */
static tn_tensor *draw_places(tn_tensor *random, tn_tensor *pictures, bool may_reverse) {
  int64_t last = tn_dim(pictures, 1) - 1, reach = (last + 1) / 8;
  tn_shape each = TN_SHAPE(tn_dim(pictures, 0), 1);
  tn_tensor *places = tn_arange(tn_context_of(pictures), last + 1);
  places = tn_abs(tn_add(places, tn_integers(random, each, -reach, reach + 1)));
  tn_tensor *from_end = tn_abs(tn_plus(places, (double)-last));
  places = tn_plus(tn_negate(from_end), (double)last);
  return may_reverse ? tn_where(tn_cast(tn_integers(random, each, 0, 2), TN_BOOL), from_end, places)
                     : places;
}

/* This is part of the step's program, so the host does no work for it. */
static tn_tensor *augment(tn_tensor *random, tn_tensor *pictures) {
  tn_shape shape = tn_shape_of(pictures);
  for (int axis = 1; axis <= 2; axis++) {
    tn_tensor *places = tn_unsqueeze(draw_places(random, pictures, axis == 2), 3 - axis);
    pictures = tn_gather(pictures, axis, tn_expand(tn_unsqueeze(places, 3), shape));
  }
  return pictures;
}

/* (pictures, labels) -> loss */
static void loss(void *user, tn_tensor *const *in, tn_tensor **out) {
  const network *net = user;
  tn_tensor *logits = predict(net, augment(tn_module_random_state(net->root), in[0]), TN_TRAINING);
  out[0] = tn_cross_entropy(logits, in[1], (tn_cross_entropy_options){.label_smoothing = 0.1});
}

/* (pictures, labels) -> the sum of their losses, the number that are right */
static void score(void *net, tn_tensor *const *in, tn_tensor **out) {
  tn_tensor *logits = predict(net, in[0], TN_EVALUATING), *labels = in[1];
  out[0] = tn_cross_entropy(logits, labels, (tn_cross_entropy_options){.reduction = TN_REDUCE_SUM});
  out[1] = tn_sum(tn_equal(tn_argmax(logits, 1), labels), TN_ALL_AXES);
}

static void test(tn_context *context, const network *net, dataset data, int batch) {
  tn_jit *jit =
      tn_jit_create(context, (tn_function){score, (void *)net, 2, 2}, (tn_jit_options){0});
  double totals[2] = {0};
  for (int first = 0; first < data.count; first += batch) {
    tn_scope_begin(context);
    tn_tensor *inputs[2], *sums[2];
    upload(context, data, first, batch, inputs);
    check(context, tn_jit_call(jit, (tn_list){inputs, 2}, sums));
    for (int n = 0; n < 2; n++) totals[n] += tn_item(sums[n]) / data.count;
    tn_scope_end(context);
  }
  printf("loss=%.6f accuracy=%.4f\n", totals[0], totals[1]);
  tn_jit_free(jit);
}

void train_classifier(tn_context *context, const settings *run, const network *net,
                      dataset training, dataset testing, course plan) {
  plan.root = net->root;
  plan.user = (void *)net;
  plan.lessons[0] = (lesson){net->root, loss};
  train(context, run, training, plan);
  if (!run->count && testing.count) test(context, net, testing, run->batch);
}
