package codec

import (
	"encoding/hex"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// typedID begins the id of a document whose _id is neither an ObjectId nor a string, such as a
// number or a UUID. The BSON type and value follow in hex.
const typedID = "bson:"

// ReadID returns the id that a stored _id stands for.
func ReadID(value bson.RawValue) (string, error) {
	text, isString := value.StringValueOK()
	switch {
	case value.Type == bson.TypeObjectID:
		return value.ObjectID().Hex(), nil
	case isString && !strings.HasPrefix(text, typedID):
		return strings.ToValidUTF8(text, "?"), nil
	case isPlainValue(value):
		return fmt.Sprintf("%s%02x%x", typedID, byte(value.Type), value.Value), nil
	default:
		return "", fmt.Errorf("want an id, got %s", value.Type)
	}
}

// StoredID returns the _id that an id stands for: an ObjectId if it spells one.
func StoredID(id string) bson.RawValue {
	if objectID, err := bson.ObjectIDFromHex(id); err == nil {
		return bson.RawValue{Type: bson.TypeObjectID, Value: objectID[:]}
	}
	if digits, isTyped := strings.CutPrefix(id, typedID); isTyped {
		if data, err := hex.DecodeString(digits); err == nil && len(data) > 0 {
			if value := (bson.RawValue{Type: bson.Type(data[0]), Value: data[1:]}); isPlainValue(value) {
				return value
			}
		}
	}
	kind, value, _ := bson.MarshalValue(id) // a string always marshals
	return bson.RawValue{Type: kind, Value: value}
}

// isPlainValue reports whether a value can be an _id, and in a query matches only itself.
func isPlainValue(value bson.RawValue) bool {
	if value.Validate() != nil {
		return false
	}
	switch value.Type {
	case bson.TypeString, bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128,
		bson.TypeBinary, bson.TypeDateTime, bson.TypeTimestamp, bson.TypeBoolean, bson.TypeNull:
		return true
	case bson.TypeEmbeddedDocument:
		var doc bson.D
		return value.Unmarshal(&doc) == nil && (len(doc) == 0 || !strings.HasPrefix(doc[0].Key, "$"))
	default:
		return false
	}
}

// NewID returns an id for an event. Assign it before the first write, so that a
// repeated write is harmless.
func NewID() string {
	return bson.NewObjectID().Hex()
}
