// Gives Python the constants and the structs of the headers that the host shares with device code.
#include <cstddef>
#include <map>
#include <type_traits>
#include <typeindex>

#include "codec.h"
#include "ops/steps.h"
#include "ringkernel/wire/console.h"
#include "ringkernel/wire/timers.h"

namespace rk::python {
namespace {

// Makes NumPy dtypes of structs. One that is a field of another must be added first.
class Layouts {
 public:
  struct Field {
    const char* name;
    size_t offset;
    Ref format;
  };

  template <class T>
  Ref format() const {
    if constexpr (std::is_array_v<T>) {
      const Ref element = format<std::remove_extent_t<T>>();
      return Ref(element ? Py_BuildValue("On", element.get(), std::extent_v<T>) : nullptr);
    } else if constexpr (std::is_class_v<T>) {
      return Ref::borrow(known_.at(typeid(T)).get());
    } else if constexpr (std::is_floating_point_v<T>) {
      return Ref(PyUnicode_FromFormat("f%zu", sizeof(T)));
    } else {
      static_assert(std::is_unsigned_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>);
      return Ref(PyUnicode_FromFormat("u%zu", sizeof(T)));
    }
  }

  template <class T>
  bool add(const char* name, std::initializer_list<Field> fields) {
    const Ref names(PyList_New(0)), formats(PyList_New(0)), offsets(PyList_New(0));
    if (!table_ || !names || !formats || !offsets) return false;
    for (const Field& field : fields) {
      if (!append(names, Ref(PyUnicode_FromString(field.name))) || !append(formats, field.format) ||
          !append(offsets, Ref(PyLong_FromSize_t(field.offset))))
        return false;
    }
    const Ref spec(Py_BuildValue("{sOsOsOsn}", "names", names.get(), "formats", formats.get(),
                                 "offsets", offsets.get(), "itemsize", sizeof(T)));
    PyArray_Descr* dtype;
    if (!spec || !PyArray_DescrConverter(spec.get(), &dtype)) return false;
    known_[typeid(T)] = Ref((PyObject*)dtype);
    return PyDict_SetItemString(table_.get(), name, (PyObject*)dtype) == 0;
  }

  PyObject* release() { return table_.release(); }

 private:
  static bool append(const Ref& list, const Ref& item) {
    return item && PyList_Append(list.get(), item.get()) == 0;
  }

  Ref table_{PyDict_New()};
  std::map<std::type_index, Ref> known_;
};

}  // namespace

PyObject* wire_layouts() {
  Layouts layouts;
#define RK_FIELD(name) {#name, offsetof(Struct, name), layouts.format<decltype(Struct::name)>()}
#define RK_STRUCT(type, name, ...)                                 \
  do {                                                             \
    using Struct = type;                                           \
    if (!layouts.add<Struct>(name, {__VA_ARGS__})) return nullptr; \
  } while (false)
  RK_STRUCT(wire::Tally, "Tally", RK_FIELD(sent), RK_FIELD(taken), RK_FIELD(failed),
            RK_FIELD(failure));
  RK_STRUCT(wire::Link, "Link", RK_FIELD(queue), RK_FIELD(tally), RK_FIELD(number), RK_FIELD(depth),
            RK_FIELD(slot_bytes), RK_FIELD(row_cells), RK_FIELD(is_far), RK_FIELD(need),
            RK_FIELD(outlets));
  RK_STRUCT(wire::Route, "Route", RK_FIELD(outlet), RK_FIELD(source), RK_FIELD(link), RK_FIELD(tag),
            RK_FIELD(target), RK_FIELD(reach));
  RK_STRUCT(wire::Wiring, "Wiring", RK_FIELD(inlet_count), RK_FIELD(link_count),
            RK_FIELD(route_count), RK_FIELD(inlets), RK_FIELD(links), RK_FIELD(routes));
  RK_STRUCT(wire::Timer, "Timer", RK_FIELD(start), RK_FIELD(tick), RK_FIELD(due), RK_FIELD(period),
            RK_FIELD(rate), RK_FIELD(tag), RK_FIELD(instance), RK_FIELD(runs), RK_FIELD(overruns),
            RK_FIELD(failed), RK_FIELD(earlier_runs));
  RK_STRUCT(wire::TimerCounts, "TimerCounts", RK_FIELD(runs), RK_FIELD(overruns), RK_FIELD(failed),
            RK_FIELD(failure));
  RK_STRUCT(wire::Trace, "Trace", RK_FIELD(count), RK_FIELD(limit));
  RK_STRUCT(wire::Event, "Event", RK_FIELD(begin), RK_FIELD(end), RK_FIELD(sequence),
            RK_FIELD(link), RK_FIELD(kind), RK_FIELD(tag));
  RK_STRUCT(wire::Passage, "Passage", RK_FIELD(sent), RK_FIELD(collected), RK_FIELD(tag),
            RK_FIELD(verdict));
  RK_STRUCT(wire::PhaseTime, "PhaseTime", RK_FIELD(runs), RK_FIELD(nanoseconds));
  RK_STRUCT(wire::Console, "Console", RK_FIELD(ring), RK_FIELD(claimed), RK_FIELD(dropped));
  RK_STRUCT(wire::ConsoleSlot, "ConsoleSlot", RK_FIELD(number), RK_FIELD(length), RK_FIELD(text));
  RK_STRUCT(wire::ConsoleRing, "ConsoleRing", RK_FIELD(read), RK_FIELD(dropped), RK_FIELD(slots));
  RK_STRUCT(cpu::Call, "Call", RK_FIELD(grid), RK_FIELD(block), RK_FIELD(invoke),
            RK_FIELD(function), RK_FIELD(arguments));
  RK_STRUCT(ops::routines::StepHead, "StepHead", RK_FIELD(routine), RK_FIELD(arguments),
            RK_FIELD(has_total), RK_FIELD(parts));
  RK_STRUCT(ops::routines::StepLaunch, "StepLaunch", RK_FIELD(total), RK_FIELD(words));
  return layouts.release();
}

PyObject* wire_constants() {
#define RK_OFFSET(type, field)                    \
  {                                               \
    #type "." #field, offsetof(wire::type, field) \
  }
  const std::pair<const char*, u64> constants[] = {
      {"kUnitBytes", wire::kUnitBytes},
      {"kMaxInlineBytes", wire::kMaxInlineBytes},
      {"kMaxHandlers", wire::kMaxHandlers},
      {"kNever", wire::kNever},
      {"kFailed", wire::kFailed},
      {"kOverflow", wire::kOverflow},
      {"kMalformed", wire::kMalformed},
      {"kStranded", wire::kStranded},
      {"kMissent", wire::kMissent},
      {"kMaxLinks", wire::kMaxLinks},
      {"kMaxRoutes", wire::kMaxRoutes},
      {"kMaxOutlets", wire::kMaxOutlets},
      {"kLinkSlotsAt", wire::kLinkSlotsAt},
      {"kRowCells", wire::kRowCells},
      {"kRowHead", wire::kRowHead},
      {"kAnyInstance", wire::kAnyInstance},
      {"kWiringAt", wire::kWiringAt},
      {"kTimersAt", wire::kTimersAt},
      {"kMaxTimers", wire::kMaxTimers},
      {"kBoardAt", wire::kBoardAt},
      {"kBoardBytes", wire::kBoardBytes},
      {"kBoardBytesPerBlock", wire::kBoardBytesPerBlock},
      {"kOrderedTileBytes", wire::kOrderedTileBytes},
      {"kSpreadTileBytes", wire::kSpreadTileBytes},
      {"kMaxPhases", wire::kMaxPhases},
      {"kMaxTotals", wire::kMaxTotals},
      {"kJobBytes", wire::kJobBytes},
      {"kJobBytesPerBlock", wire::kJobBytesPerBlock},
      {"kTileThreads", ops::routines::kTileThreads},
      {"Call.kArgumentBytes", sizeof(cpu::Argument)},
      {"Fault.kIllegalAddress", cpu::kIllegalAddress},
      {"Fault.kTrap", cpu::kTrap},
      {"Fault.kDeadlock", cpu::kDeadlock},
      {"Fault.kArithmetic", cpu::kArithmetic},
      {"Fault.kNoResources", cpu::kNoResources},
      {"Fault.kSplitWarp", cpu::kSplitWarp},
      {"Fault.kPastTheSize", cpu::kPastTheSize},
      {"Codec.kNothing", Codec::kNothing},
      {"Codec.kFixed", Codec::kFixed},
      {"Codec.kVector", Codec::kVector},
      {"Codec.kPacked", Codec::kPacked},
      {"Codec.kBorrowing", Codec::kBorrowing},
      {"-kFirstIndexCode", -wire::kFirstIndexCode},
      {"-kFirstRaceCode", -wire::kFirstRaceCode},
      {"kMaxRaceLocations", wire::kMaxRaceLocations},
      {"kUnhandled", kUnhandled},
      {"kLost", kLost},
      {"kGone", Stream::kGone},
      {"Event.kHandled", wire::Event::kHandled},
      {"Event.kFailed", wire::Event::kFailed},
      {"Event.kGaveWay", wire::Event::kGaveWay},
      {"Event.kSent", wire::Event::kSent},
      {"Event.kLease", wire::Event::kLease},
      {"Event.kParked", wire::Event::kParked},
      {"kOutside", wire::Header::kOutside},
      {"kOneWay", wire::Header::kOneWay},
      {"kBacklog", wire::Header::kBacklog},
      {"kFrontSlots", wire::kFrontSlots},
      {"kStampShift", wire::Header::kStampShift},
      {"kStampBits", wire::Header::kStampBits},
      {"kWordsMask", wire::Header::kWordsMask},
      {"kWordsShift", wire::Header::kWordsShift},
      {"sizeof(Cell)", sizeof(wire::Cell)},
      {"sizeof(Launch)", sizeof(wire::Launch)},
      RK_OFFSET(Control, evict),
      RK_OFFSET(Control, parked),
      RK_OFFSET(Control, entered),
      RK_OFFSET(Control, left),
      RK_OFFSET(Control, timers),
      RK_OFFSET(ResumeState, next.sequence),
      RK_OFFSET(ResumeState, next.front_turn),
      RK_OFFSET(ResumeState, next.back_slot),
      RK_OFFSET(ResumeState, next.back_lap),
      RK_OFFSET(ResumeState, next.is_back),
      RK_OFFSET(ResumeState, active_at),
      RK_OFFSET(ResumeState, clock),
      RK_OFFSET(Launch, region),
      RK_OFFSET(Launch, resume_state),
      RK_OFFSET(Launch, generation),
      RK_OFFSET(Launch, lease_ns),
      RK_OFFSET(Launch, idle_ns),
      RK_OFFSET(Launch, renewal),
      RK_OFFSET(Launch, geometry.capacity),
      RK_OFFSET(Launch, geometry.last_stamp),
      RK_OFFSET(Launch, geometry.request_cells),
      RK_OFFSET(Launch, geometry.reply_cells),
      RK_OFFSET(Launch, geometry.slots),
  };
  Ref table(PyDict_New());
  for (const auto& [name, value] : constants) {
    const Ref number(PyLong_FromUnsignedLongLong(value));
    if (!table || !number || PyDict_SetItemString(table.get(), name, number.get()) < 0)
      return nullptr;
  }
  return table.release();
}

}  // namespace rk::python
