// Turns a frame's Huffman tables into the state machine that jpeg.h describes.
#include "jpeg.h"

enum { LONG_ENTRIES = 1 << SHORT_BITS, STILL_ENTRIES = LONG_ENTRIES + (1 << LONG_BITS) };
enum { DC_BITS = 9, LARGEST_DC_SIZE = 11, LARGEST_AC_SIZE = 10, END_OF_BLOCK = 0x00, SIXTEEN_ZEROS = 0xF0 };
// The most coefficients that several symbols in one move may cover.
enum { SEVERAL_COEFFICIENTS = 10 };

typedef struct {
  int bits, length;
  int size;     // the bits of the value that follows
  int advance;  // the change of state
} Code;

static Code make_code(int bits, int length, int symbol, bool is_ac) {
  int size = is_ac ? symbol & 15 : symbol;
  if (size > (is_ac ? LARGEST_AC_SIZE : LARGEST_DC_SIZE)) return (Code){bits, length, 0, BAD_CODE};
  if (!is_ac) return (Code){bits, length, size, 1};
  if (size || symbol == SIXTEEN_ZEROS) return (Code){bits, length, size, (symbol >> 4) + 1};
  return (Code){bits, length, 0, symbol == END_OF_BLOCK ? ENDED + 1 : BAD_CODE};
}

// Lists the codes from the shortest to the longest (T.81, annex C), and returns their number. 0 is a refusal.
static int list_codes(Code *codes, const uint8_t *definition, bool is_ac) {
  int count = 0;
  for (int length = 1, bits = 0; length <= 16; length++, bits *= 2) {
    for (int left = definition[length - 1]; left > 0; left--, count++) {
      int symbol = definition[16 + count];
      if (!is_ac && symbol > 15) return 0;
      codes[count] = make_code(bits++, length, symbol, is_ac);
    }
    if (bits >= 1 << length) return 0;
  }
  return count;
}

static int16_t make_move(int advance, int bits) { return (int16_t)(advance * MOVE_STATE + bits); }

static void fill(int16_t *entries, int start, int stop, int16_t value) {
  for (int index = start; index < stop; index++) entries[index] = value;
}

// Fills the entries of a code that is shorter than the index, and returns where they end. The first bit of a value is
// its sign, so each half of the entries can have a bias that turns the code and the value's bits into the value.
static int enter_code(int16_t *entries, int index_bits, Code code) {
  int half = 1 << (index_bits - code.length - 1), start = 2 * half * code.bits, bias = -(code.bits << code.size);
  fill(entries, start, start + 2 * half, make_move(code.advance, code.length + code.size));
  fill(entries + BIAS, start, start + half, (int16_t)(bias - ((1 << code.size) - 1)));
  fill(entries + BIAS, start + half, start + 2 * half, (int16_t)bias);
  return start + 2 * half;
}

// Long codes come last, so they all start with some ones. One step consumes these, and a second looks up the rest.
static bool enter_long_codes(Table *table, const Code *codes, int count, int first_entry) {
  int ones = 0;
  while (codes[0].bits >> (codes[0].length - 1 - ones) & 1) ones++;
  table->long_bits = codes[count - 1].length + 1 - ones;
  if (table->long_bits > LONG_BITS || ones > table->short_bits) return false;
  fill(table->entries, first_entry, 1 << table->short_bits, make_move(IN_LONG_CODE, ones));
  fill(table->entries + LONG_ENTRIES, 0, 1 << table->long_bits, make_move(BAD_CODE - IN_LONG_CODE, 1));
  for (int number = 0; number < count; number++) {
    Code rest = codes[number];
    rest.length -= ones, rest.bits &= (1 << rest.length) - 1, rest.advance -= IN_LONG_CODE;
    enter_code(table->entries + LONG_ENTRIES, table->long_bits, rest);
  }
  return true;
}

// Fills `moves` for an index of `bits` bits: each is one symbol, and whatever `shorter` finds in the bits after it.
// The moves for an index of n bits start at shorter[2^n].
static void join_symbols(int16_t *moves, int bits, const int16_t *shorter, const Code *codes, int count) {
  for (const Code *code = codes; code < codes + count && code->length <= bits; code++) {
    int start = code->bits << (bits - code->length), stop = start + (1 << (bits - code->length));
    int left = bits - code->length - code->size;
    int16_t first = make_move(code->advance, code->length + code->size);
    if (left <= 0 || code->advance >= SEVERAL_COEFFICIENTS) {
      fill(moves, start, stop, first);
      continue;
    }
    const int16_t *next = shorter + (1 << left);
    int16_t limit = make_move(SEVERAL_COEFFICIENTS + 1 - code->advance, 0);
    for (int index = 0; index < 1 << left; index++) {
      int16_t move = next[index], without_end = (int16_t)(move - (move >= ENDED * MOVE_STATE ? ENDED * MOVE_STATE : 0));
      moves[start + index] = (int16_t)(first + (without_end < limit ? move : 0));
    }
    // The value's bits make no difference.
    for (int done = 1 << left; done < stop - start; done *= 2)
      memcpy(moves + start + done, moves + start, done * sizeof *moves);
  }
}

static void enter_several(Table *table, const Code *codes, int count) {
  int16_t shorter[1 << SHORT_BITS] = {0};
  for (int bits = 1; bits <= SHORT_BITS - MAX(1, codes[0].length); bits++)
    join_symbols(shorter + (1 << bits), bits, shorter, codes, count);
  memcpy(table->several, table->entries, sizeof table->several);
  join_symbols(table->several, SHORT_BITS, shorter, codes, count);
}

static bool build_table(Table *table, const uint8_t *definition, bool is_ac) {
  Code codes[256];
  int count = list_codes(codes, definition, is_ac), short_codes = 0, end = 0;
  if (!count) return false;
  table->short_bits = is_ac ? SHORT_BITS : DC_BITS, table->long_bits = 1;
  while (short_codes < count && codes[short_codes].length < table->short_bits)
    end = enter_code(table->entries, table->short_bits, codes[short_codes++]);
  if (short_codes == count)
    fill(table->entries, end, 1 << table->short_bits, make_move(BAD_CODE, 1));
  else if (!enter_long_codes(table, codes + short_codes, count - short_codes, end))
    return false;
  // A full block moves on to ENDED, or standing still would overwrite its last coefficient.
  fill(table->entries + STILL_ENTRIES, 0, 2, 0);
  fill(table->entries + STILL_ENTRIES, 2, 4, make_move(ENDED, 0));
  if (is_ac) enter_several(table, codes, short_codes);
  return true;
}

static void set_moves(Machine *machine, int start, int stop, const int16_t *moves, int index_bits) {
  for (int state = start; state < stop; state++) machine->decoding[state] = machine->skipping[state] = moves;
  memset(machine->shift + start, 64 - index_bits, stop - start);
}

// The states from `start` to `stop` are within a block, and a symbol or the rest of one is next.
static void set_reading(Machine *machine, int start, int stop, const Table *table, bool is_long) {
  set_moves(machine, start, stop, table->entries + is_long * LONG_ENTRIES,
            is_long ? table->long_bits : table->short_bits);
  memset(machine->has_ended + start, false, stop - start);
  memset(machine->is_bad + start, false, stop - start);
  for (int state = start; state < stop; state++) machine->next_round[state] = state * MOVE_STATE;
}

static void set_block_states(Machine *machine, int first, int next_block, const Table *dc, const Table *ac) {
  set_moves(machine, first, first + STATES, ac->entries + STILL_ENTRIES, 1);
  memset(machine->slot + first, BLOCK, STATES);
  memset(machine->has_ended + first, true, STATES);
  memset(machine->is_bad + first, true, STATES);
  for (int state = first; state < first + STATES; state++) machine->next_round[state] = next_block * MOVE_STATE;

  set_reading(machine, first, first + 1, dc, false);
  set_reading(machine, first + 1, first + FULL, ac, false);
  set_reading(machine, first + IN_LONG_CODE, first + IN_LONG_CODE + 1, dc, true);
  set_reading(machine, first + IN_LONG_CODE + 1, first + IN_LONG_CODE + FULL, ac, true);
  set_moves(machine, first + FULL, first + FULL + 1, ac->entries + STILL_ENTRIES + 2, 1);
  for (int k = 1; k <= FULL - SEVERAL_COEFFICIENTS; k++) machine->skipping[first + k] = ac->several;
  memcpy(machine->slot + first + 1, IDCT_SLOT, BLOCK);
  machine->is_bad[first + FULL] = false;
  memset(machine->is_bad + first + ENDED + 1, false, FULL);
}

// The table for a definition, which is built unless an earlier component has the same. NULL is a refusal.
static const Table *table_for(Machine *machine, const Frame *frame, int number, bool is_ac) {
  const uint8_t *definitions[MOST_COMPONENTS];
  for (int earlier = 0; earlier <= number; earlier++)
    definitions[earlier] = is_ac ? frame->component[earlier].ac_table : frame->component[earlier].dc_table;
  int first = 0;
  while (definitions[first] != definitions[number]) first++;
  Table *table = &machine->tables[2 * first + is_ac];
  return first < number || build_table(table, definitions[number], is_ac) ? table : NULL;
}

bool build_machine(Machine *machine, const Frame *frame) {
  const Table *dc[MOST_COMPONENTS], *ac[MOST_COMPONENTS];
  bool all_alike = true;
  for (int number = 0; number < frame->components; number++) {
    dc[number] = table_for(machine, frame, number, false), ac[number] = table_for(machine, frame, number, true);
    if (!dc[number] || !ac[number]) return false;
    all_alike &= dc[number] == dc[0] && ac[number] == ac[0];
  }
  // If nothing tells an MCU's blocks apart, a lane that starts at a guess could never find out which one it is in.
  // So they all use the states of block 0 then.
  for (int block = 0; block < frame->mcu_blocks; block++) {
    int number = component_of(frame, block), next = all_alike ? 0 : (block + 1) % frame->mcu_blocks;
    set_block_states(machine, block * STATES, next * STATES, dc[number], ac[number]);
  }
  return true;
}
