/* One thread at a time may use an instance, and a program may have many. */
typedef struct Prefix_instance {
  char message[TNX_MESSAGE_BYTES]; /* why the last call failed, or "" */

  /* The rest is private. */
  const struct Prefix_program *program;
  struct Prefix_device *device;
  const char *weights;
  tnx_block file, arena, device_arena, variables;
  int has_given_arena, has_moved;
  int64_t numbers[PREFIX_PRIVATE_NUMBERS];
} Prefix_instance;

extern const tnx_about Prefix_about;

/* Checks the processor, and maps the weights. `options` may be NULL. With an arena and one thread,
 * a CPU export never allocates. */
tnx_status Prefix_open(Prefix_instance *self, const tnx_options *options);

/* May follow an open that failed. */
void Prefix_close(Prefix_instance *self);

/* Takes an array for each input, and fills in one for each output. The outputs lie in the arena,
 * and are valid until the instance's next call. After a failure, the instance still works. */
tnx_status Prefix_run(Prefix_instance *self, const tnx_array *inputs, tnx_array *outputs);

/* The arena that inputs of these shapes need; or 0, with a message. Their data is not read. The
 * instance is open, or else all zeros. */
size_t Prefix_arena_bytes(Prefix_instance *self, const tnx_array *inputs);

/* Variables are what a run updates, such as the weights under training. Each instance starts with
 * the values that they had at the export. These copy all the elements of one. */
tnx_status Prefix_read_variable(Prefix_instance *self, int number, void *to);
tnx_status Prefix_write_variable(Prefix_instance *self, int number, const void *from);
