/* Folders of pictures, laid out as torchvision's ImageFolder wants them. */
#include <fts.h>

#include "dataset.h"

enum { TESTED_SHARE = 10 };

static bool is_picture(const char *name) {
  static const char *const endings[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"};
  for (size_t n = 0; n < sizeof endings / sizeof *endings; n++) {
    if (equals(strrchr(name, '.'), endings[n])) return true;
  }
  return false;
}

/* What file managers, notebooks and archivers leave behind. */
static bool is_litter(const char *name) {
  return *name == '.' || equals(name, "__MACOSX") || equals(name, "@eaDir");
}

/* Doubles the room of a list whenever its count reaches a power of two. */
static void *grown(void *items, int count, size_t size_bytes) {
  return count & (count - 1) ? items : reallocate(items, (2 * (size_t)count + 1) * size_bytes);
}

static char *copy_of(const char *text) {
  return strcpy(allocate(strlen(text) + 1, 1), text);
}

static int label_for(listing *found, const FTSENT *class_folder, bool is_for_testing) {
  for (int label = found->class_count; label--;) {
    if (strcmp(found->classes[label], class_folder->fts_name) == 0) return label;
  }
  if (is_for_testing)
    quit(FAILED, "the class \"%s\" has no pictures to train on", class_folder->fts_name);
  found->classes = grown(found->classes, found->class_count, sizeof *found->classes);
  found->classes[found->class_count] = copy_of(class_folder->fts_name);
  return found->class_count++;
}

static int compare_names(const FTSENT **a, const FTSENT **b) {
  return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void list_pictures(listing *found, phrase folder, bool is_for_testing) {
  FTS *walk = fts_open((char *[]){folder.text, NULL}, FTS_LOGICAL, compare_names);
  if (!walk) quit(FAILED, "%s: %s", folder.text, strerror(errno));
  const FTSENT *class_folder = NULL;
  for (FTSENT *entry; (entry = fts_read(walk));) {
    if (entry->fts_level == 1) class_folder = entry;
    if (entry->fts_level > 0 && is_litter(entry->fts_name)) {
      fts_set(walk, entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_DNR || (entry->fts_info == FTS_NS && !entry->fts_level)) {
      quit(FAILED, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
    } else if (entry->fts_info == FTS_F && class_folder && entry != class_folder &&
               is_picture(entry->fts_name)) {
      int label = label_for(found, class_folder, is_for_testing);
      found->pictures = grown(found->pictures, found->count, sizeof *found->pictures);
      found->pictures[found->count++] =
          (listed_picture){copy_of(entry->fts_path), label, is_for_testing};
    } else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP) {
      found->strays++;
    }
  }
  fts_close(walk);
}

listing list_folder(const char *folder) {
  static const char *const test_names[] = {"val", "valid", "validation", "test"};
  listing found = {0};
  phrase training = spell("%s/train", folder);
  if (access(training.text, F_OK) == 0) list_pictures(&found, training, false);
  bool is_split = found.count > 0; /* else train/ may be a class of vehicles */
  if (!is_split) list_pictures(&found, spell("%s", folder), false);
  if (found.class_count < 2) {
    quit(FAILED, "%s: it needs a folder of pictures for each of two classes or more, and has %d",
         folder, found.class_count);
  }
  int for_training = found.count;
  for (int n = 0; is_split && n < 4 && found.count == for_training; n++) {
    phrase testing = spell("%s/%s", folder, test_names[n]);
    if (access(testing.text, F_OK) == 0) list_pictures(&found, testing, true);
  }
  if (found.count > for_training) return found;
  for (int n = 1, place = 0; n < found.count; n++) { /* the second of each class, the twelfth... */
    place = found.pictures[n].label == found.pictures[n - 1].label ? place + 1 : 0;
    found.pictures[n].is_for_testing = place % TESTED_SHARE == 1;
  }
  return found;
}

dataset read_listed(const listing *found, framing frame, bool is_for_testing) {
  int count = 0;
  for (int n = 0; n < found->count; n++)
    count += found->pictures[n].is_for_testing == is_for_testing;
  dataset data = create_dataset(frame.side, 3, count);
  for (int n = 0; n < found->count; n++) {
    listed_picture picture = found->pictures[n];
    if (picture.is_for_testing == is_for_testing)
      add_file(&data, picture.path, frame, picture.label);
  }
  return data;
}

void free_listing(listing found) {
  for (int n = 0; found.classes && n < found.class_count; n++) free(found.classes[n]);
  for (int n = 0; n < found.count; n++) free(found.pictures[n].path);
  free(found.classes);
  free(found.pictures);
}
