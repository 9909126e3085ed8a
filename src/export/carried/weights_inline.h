/* ---- The weights are part of the code */

extern const char Prefix_weights[] __attribute__((visibility("hidden")));

static tnx_status find_weights(Prefix_instance *self, const char *path) {
  self->weights = Prefix_weights;
  if (!path) return TNX_OK;
  return fail(self, TNX_ERROR_ARGUMENT, "this export has its weights inside, and reads no file");
}

#define forget_weights(self) (void)0
