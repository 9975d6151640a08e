package wirejson

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// explain words an error for whoever wrote the text, who knows nothing of Go's types.
func explain(err error) error {
	if err == nil {
		return nil
	}
	var place jsontext.Pointer
	var cause error
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		place = syntax.JSONPointer
		cause = syntax.Err
	} else if meaning, ok := errors.AsType[*json.SemanticError](err); ok {
		place = meaning.JSONPointer
		cause = mismatch(meaning)
	} else {
		return err
	}
	switch {
	case errors.Is(cause, json.ErrUnknownName):
		return fmt.Errorf("unknown field %q", place.LastToken())
	case errors.Is(cause, jsontext.ErrDuplicateName):
		return fmt.Errorf("the field %q is given twice", place.LastToken())
	case place == "":
		return cause
	}
	return fmt.Errorf("at %q: %w", place, cause)
}

// mismatch says why a value does not fit its field.
func mismatch(err *json.SemanticError) error {
	switch {
	case errors.Is(err.Err, strconv.ErrSyntax):
		return fmt.Errorf("%s is not a whole number that this field can hold", err.JSONValue)
	case err.Err != nil:
		return err.Err
	}
	return fmt.Errorf("found %s, where %s belongs", kindNames[err.JSONKind], wanted(err))
}

// wanted names the kind of JSON value that the field takes.
func wanted(err *json.SemanticError) string {
	kind := err.GoType.Kind()
	switch {
	case kind == reflect.String || err.GoType == reflect.TypeFor[[]byte]():
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Slice || kind == reflect.Array:
		return "a list"
	case kind == reflect.Struct || kind == reflect.Map:
		return "an object"
	case err.JSONKind == '0':
		// A numeric field refuses a number only if it is one of those that are written as strings.
		return "a number in quotes"
	}
	return "a number"
}

var kindNames = map[jsontext.Kind]string{
	'n': "null", 'f': "false", 't': "true", '"': "a string", '0': "a number", '{': "an object", '[': "a list",
}
