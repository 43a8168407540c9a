// Package codec reads and writes events and ids as MongoDB stores them.
package codec

import (
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sickbay/sickbay/pkg/api/event"
)

// fieldsByKey finds a field by its stored key or, for documents typed by hand, by
// either of its names in lower case.
var fieldsByKey = func() map[string]protoreflect.FieldDescriptor {
	byKey := map[string]protoreflect.FieldDescriptor{}
	for i := range event.Fields.Len() {
		field := event.Fields.Get(i)
		byKey[storedKey(field)] = field
		if storedKey(field) != "_id" {
			byKey[strings.ToLower(field.JSONName())] = field
			byKey[string(field.Name())] = field
		}
	}
	return byKey
}()

func storedKey(field protoreflect.FieldDescriptor) string {
	if field.Name() == "id" {
		return "_id"
	}
	return field.JSONName()
}

// Encode returns an event's document. Empty fields are left out, but for isFatal and isHealthy.
func Encode(e *event.Event) bson.D {
	message := e.ProtoReflect()
	doc := make(bson.D, 0, event.Fields.Len())
	for i := range event.Fields.Len() {
		field := event.Fields.Get(i)
		if !message.Has(field) && field.Name() != "is_fatal" && field.Name() != "is_healthy" {
			continue
		}
		element := bson.E{Key: storedKey(field)}
		switch {
		case field.Name() == "id":
			element.Value = StoredID(e.Id)
		case field.Name() == "unreadable_fields":
			element.Value = e.UnreadableFields
		case field.Name() == "pods":
			element.Value = e.Pods
		case field.IsList():
			ids := make([]bson.RawValue, len(e.Resolves))
			for i, id := range e.Resolves {
				ids[i] = StoredID(id)
			}
			element.Value = ids
		case field.IsMap():
			var entries bson.D
			for _, key := range slices.Sorted(maps.Keys(e.Metadata)) {
				entries = append(entries, bson.E{Key: strings.ReplaceAll(key, "\x00", ""), Value: e.Metadata[key]})
			}
			element.Value = entries
		case field.Kind() == protoreflect.MessageKind:
			element.Value = message.Get(field).Message().Interface().(*timestamppb.Timestamp).AsTime()
		default:
			element.Value = message.Get(field).Interface()
		}
		doc = append(doc, element)
	}
	return doc
}
