#include "dataset.h"

static size_t picture_bytes(dataset data) {
  return (size_t)data.side * (size_t)data.side * (size_t)data.channels;
}

dataset create_dataset(int side, int channels, int room) {
  dataset data = {side, channels, .count = 0};
  double needed_bytes = (double)room * (double)picture_bytes(data);
  if (needed_bytes > (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE)) {
    quit(FAILED, "%d pictures of %dx%d take %.1f GB, which is more memory than there is", room,
         side, side, needed_bytes / 1e9);
  }
  data.pixels = allocate((size_t)room, picture_bytes(data));
  data.labels = allocate((size_t)room, sizeof *data.labels);
  return data;
}

void free_dataset(dataset data) {
  free(data.pixels);
  free(data.labels);
}

uint8_t *picture_at(dataset data, int index) {
  return data.pixels + (size_t)index * picture_bytes(data);
}

void add_copy(dataset *to, dataset from, int index) {
  memcpy(picture_at(*to, to->count), picture_at(from, index), picture_bytes(from));
  to->labels[to->count++] = from.labels[index];
}

bool add_file(dataset *to, const char *path, framing frame, int label) {
  bool is_read = read_picture(path, frame, picture_at(*to, to->count));
  if (is_read) to->labels[to->count++] = label;
  return is_read;
}

dataset make_up_dataset(int side, int channels, int count, int seed) {
  dataset data = create_dataset(side, channels, count);
  uint64_t draws = scramble((uint64_t)seed);
  for (uint8_t *pixel = data.pixels; data.count < count; data.count++) {
    int label = data.labels[data.count] = data.count % SYNTHETIC_CLASSES;
    for (int place = 0; place < side * side; place++) {
      int across = label % 2 ? place % side : place / side;
      int brightness = across * (label / 2 + 1) * 2 / side % 2 * 128;
      uint64_t noise = scramble(draws++);
      for (int channel = 0; channel < channels; channel++, noise >>= 8) {
        *pixel++ = (uint8_t)(brightness + (channel == label % 3) * 64 + (int)(noise % 64));
      }
    }
  }
  return data;
}

void upload(tn_context *context, dataset data, int first, int count, tn_tensor **inputs) {
  dataset batch = data;
  if (count > data.count - first) {
    batch = create_dataset(data.side, data.channels, count);
    for (int n = 0; n < count; n++) batch.labels[n] = NO_LABEL;
    while (first < data.count) add_copy(&batch, data, first++);
    first = 0;
  }
  const int64_t shape[] = {count, data.side, data.side, data.channels};
  inputs[0] = tn_from_array(context, &(tn_array){TN_U8, 4, shape, picture_at(batch, first)});
  inputs[1] = tn_from_array(context, &(tn_array){TN_I32, 1, shape, batch.labels + first});
  if (batch.pixels != data.pixels) free_dataset(batch);
}
